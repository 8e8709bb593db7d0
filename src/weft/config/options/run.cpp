#include "weft/config/options/run.h"

namespace weft {

Options run_rows(RunConfig& config) {
  return {
      per_launch({"out", "DIR", &config.out, "The run's folder."}),
      {"save-every", "N", &config.save_every,
       "Save every N steps, after the last, and at each best validation. 0 for only the latter two."},
      {"keep-checkpoints", "N", &config.keep_checkpoints,
       "Remove all but the last N checkpoints, the one that validated best, and the last from before a divergence.", 1},
      {"keep-every", "N", &config.keep_every, "Also keep those whose step is a multiple of N. 0 for none."},
      per_launch({"no-save", "", &config.no_save, "Write no checkpoint and no model."}),
      per_launch({"stop-after", "N", &config.stop_after, "Save and exit after step N.", 1}),
      per_launch({"stop-after-minutes", "X", &config.stop_after_minutes,
                  "Save and exit after the step in which this time is up."}),
      {"patience", "N", &config.patience,
       "End the run, and export, after N validations in a row without a lower loss. 0 for never."},
      per_launch({"resume", "", &config.resume,
                  "Go on from the last checkpoint in --out, with its options unless they are given, or start if there "
                  "is none."}),
      per_launch({"resume-from", "CHECKPOINT", &config.resume_from,
                  "Branch from another run's checkpoints/step-N into --out, with its options unless they are given. "
                  "With --resume, the branch's own checkpoints come first."}),
      per_launch(
          {"allow-change", "OPTION...", &config.allow_change,
           "Resume even though these differ from the checkpoint's, such as data, batch, seq, tokenizer or model."}),
      per_launch({"max-restarts", "N", &config.max_restarts,
                  "How often the job comes back from its last checkpoint after a rank dies, freezes or gets stuck."}),
      per_launch({"stuck-timeout", "SECONDS", &config.stuck_timeout,
                  "End the job when a rank spends this long on one instruction, or on one read or write. 0 for never.",
                  0, 1e9}),
      {"max-skips", "N", &config.max_skips,
       "A step whose gradient is not finite is skipped. More than N in a row stop the run."},
      per_launch({"trace", "", &config.trace, "Write a Perfetto trace of three early steps to trace.json in --out."}),
      choice_option("export", config.exported, "Which checkpoint becomes model/. best has the lowest validation loss.",
                    {"last", "best"}),
      export_dtype_option(config.export_dtype),
  };
}

Option export_dtype_option(std::string& target) {
  return {.name = "export-dtype",
          .placeholder = "TYPE",
          .target = &target,
          .help =
              "The type of the exported weights. `auto` is that of a pretrained base, and fp32 for other models and "
              "for adapters.",
          .choices = {"auto", "fp32", "bf16", "fp16"}};
}

}  // namespace weft
