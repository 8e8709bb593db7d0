#include "weft/commands/megatron/flag_table.h"

#include <sstream>

namespace weft::megatron {
namespace {

constexpr FlagGroup flag_groups[] = {
    {Fate::translated, "",
     "num-layers encoder-num-layers hidden-size ffn-hidden-size num-attention-heads group-query-attention "
     "num-query-groups kv-channels max-position-embeddings position-embedding-type use-rotary-position-embeddings "
     "no-position-embedding rotary-base use-rope-scaling rope-scaling-factor rotary-seq-len-interpolation-factor "
     "window-size normalization norm-epsilon swiglu openai-gelu no-bias-gelu-fusion disable-bias-linear add-qkv-bias "
     "qk-layernorm untie-embeddings-and-output-weights hidden-dropout attention-dropout init-method-std num-experts "
     "moe-ffn-hidden-size moe-router-topk moe-router-pre-softmax moe-layer-freq moe-router-load-balancing-type "
     "moe-aux-loss-coeff squared-relu rotary-percent rope-type no-rope-freq window-attn-skip-freq softmax-type "
     "enable-gpt-oss rotary-scaling-factor mscale mscale-all-dim yarn-original-max-position-embeddings yarn-beta-fast "
     "yarn-beta-slow yarn-correction-range-round-to-int no-yarn-correction-range-round-to-int multi-latent-attention "
     "q-lora-rank kv-lora-rank qk-head-dim qk-pos-emb-head-dim v-head-dim hybrid-layer-pattern hybrid-override-pattern "
     "spec mamba-num-heads mamba-head-dim mamba-num-groups mamba-state-dim mtp-num-layers mtp-loss-scaling-factor "
     "quick-geglu glu-linear-offset activation-func-clamp-value moe-router-score-function "
     "moe-router-topk-scaling-factor moe-router-num-groups moe-router-group-topk moe-router-enable-expert-bias "
     "moe-router-bias-update-rate moe-shared-expert-intermediate-size moe-shared-expert-gate moe-z-loss-coeff"},
    {Fate::translated, "",
     "tokenizer-type tokenizer-model vocab-file merge-file vocab-size padded-vocab-size null-tokenizer-eod-id "
     "data-path data-args-path train-data-path valid-data-path mock-data split seq-length encoder-seq-length "
     "reset-attention-mask reset-position-ids eval-iters eval-interval eod-mask-loss"},
    {Fate::translated, "",
     "micro-batch-size global-batch-size rampup-batch-size step-batch-size-schedule train-iters train-samples seed lr "
     "min-lr decoupled-lr decoupled-min-lr lr-decay-style lr-decay-iters lr-decay-samples lr-warmup-iters "
     "lr-warmup-samples lr-warmup-fraction lr-wsd-decay-style lr-wsd-decay-iters lr-wsd-decay-samples weight-decay "
     "clip-grad adam-beta1 adam-beta2 adam-eps bf16 fp8-format optimizer muon-momentum muon-nesterov "
     "muon-extra-scale-factor iterations-to-skip"},
    {Fate::translated, "",
     "tensor-model-parallel-size pipeline-model-parallel-size context-parallel-size expert-model-parallel-size "
     "expert-tensor-parallel-size sequence-parallel cp-comm-type num-layers-per-virtual-pipeline-stage "
     "num-virtual-stages-per-pipeline-rank decoder-first-pipeline-num-layers decoder-last-pipeline-num-layers "
     "use-distributed-optimizer use-megatron-fsdp use-torch-fsdp2 data-parallel-sharding-strategy "
     "recompute-activations recompute-granularity distributed-timeout-minutes use-custom-fsdp optimizer-cpu-offload"},
    {Fate::translated, "",
     "save save-interval save-retain-interval persistent-save-interval load pretrained-checkpoint finetune "
     "no-load-optim exit-on-missing-checkpoint exit-interval exit-duration-in-mins out ckpt-step"},
    {Fate::translated, "", "wandb-project wandb-entity wandb-exp-name"},
    {Fate::noted, "W&B's files go into the run's folder, or into WANDB_DIR", "wandb-save-dir"},
    // MindSpeed's.
    {Fate::translated, "",
     "context-parallel-algo schedules-method moe-tp-extend-ep layerzero swap-optimizer recompute-activation-function "
     "recompute-norm noop-layers n-shared-experts tokenizer-name-or-path optimizer-selection moe-model-type"},
    {Fate::only_value, "0", "lr-warmup-init vocab-extra-ids moe-input-jitter-eps"},
    {Fate::only_value, "adam", "muon-scalar-optimizer"},
    {Fate::only_value, "constant", "weight-decay-incr-style"},
    {Fate::only_value, "spectral", "muon-scale-mode"},
    {Fate::only_value, "5", "muon-num-ns-steps"},
    {Fate::refused, "FP4, or a quantizer of your own; give --fp8-format or --bf16 in its place",
     "fp4-* kitchen-* te-precision-config-file fp8-quantizer-factory"},
    {Fate::refused, "an L2 norm of queries and keys; drop it", "qk-l2-norm export-qk-l2-norm"},
    {Fate::refused, "such a layer; drop it",
     "apply-residual-connection-post-layernorm attention-output-gate experimental-attention-variant "
     "enable-mhc-connections decoder-num-layers qk-clip* mtp-* linear-* dsa-* gdp-* "
     "relative-attention-* heterogeneous-* mhc-*"},
    {Fate::refused,
     "a capacity factor, which drops tokens; remove it, and balance the experts with --moe-aux-loss-coeff",
     "moe-expert-capacity-factor moe-expert-rank-capacity-factor moe-train-capacity-factor "
     "moe-pad-expert-input-to-capacity"},
    {Fate::refused, "a router's weights on the experts' inputs; drop it",
     "moe-apply-probs-on-input export-moe-apply-probs-on-input"},
    {Fate::refused, "experts in a latent space; drop it", "moe-latent-size"},
    {Fate::refused, "forced or noisy routing; drop it", "moe-router-force-* noisy-gate-policy"},
    {Fate::refused, "ALiBi; give --position-embedding-type rope in its place", "alibi-* square-alibi-mask"},
    {Fate::refused, "upcycling; drop it, or start from a model with experts", "moe-use-upcycling"},
    {Fate::refused, "a moving average of the weights; drop it", "ema-decay"},
    {Fate::refused, "a weight decay that changes; drop it", "start-weight-decay end-weight-decay"},
    {Fate::refused, "a run without training; use `weft eval`", "skip-train"},
    {Fate::refused, "settings from a file or a checkpoint; give them as flags",
     "yaml-cfg use-checkpoint-args use-mp-args-from-checkpoint-args use-checkpoint-opt*"},
    {Fate::refused, "such an initialization or optimizer; drop it",
     "init-method-xavier-uniform embedding-init-method-std data-parallel-random-init no-initialization use-mup mup-* "
     "lion-* sgd-momentum apply-wd-to-qk-layernorm no-weight-decay-cond-type freeze-all-layers muon-no-split-qkv"},
    {Fate::refused, "such data or loss; drop it",
     "fim-* sft sft-* logits-* phase-transition-iterations per-split-data-args-path dataloader-inter-document-masking "
     "tokenizer-special-tokens full-validation multiple-validation-sets"},
    {Fate::refused, "converting or renumbering checkpoints; drop it", "ckpt-convert-* override-ckpt-iteration"},
    {Fate::noted, "Weft has fp32, and with --bf16 one mixture of types; it scales no loss",
     "fp16 loss-scale loss-scale-window initial-loss-scale min-loss-scale hysteresis "
     "accumulate-allreduce-grads-in-fp32 attention-softmax-in-fp32 fp32-residual-connection fp16-lm-cross-entropy "
     "apply-query-key-layer-scaling disable-bf16-reduced-precision-matmul use-precision-aware-optimizer "
     "main-grads-dtype main-params-dtype exp-avg-dtype exp-avg-sq-dtype moe-router-dtype output-logit-dtype "
     "grad-reduce-in-bf16 megatron-fsdp-grad-comm-dtype megatron-fsdp-main-grads-dtype megatron-fsdp-main-params-dtype "
     "mamba-training-ssm-states-dtype"},
    {Fate::noted, "Weft's FP8 has a recipe of its own, with E4M3 and a scale for each 128 values",
     "fp8-recipe fp8-amax-compute-algo fp8-amax-history-len fp8-interval fp8-margin fp8-output-proj fp8-param-gather "
     "no-fp8-wgrad disable-fp8-wgrad keep-fp8-transpose-cache reuse-grad-buf-for-mxfp8-param-ag first-last-layers-bf16 "
     "num-layers-at-start-in-bf16 num-layers-at-end-in-bf16 moe-router-padding-for-fp8 "
     "moe-router-padding-for-quantization"},
    {Fate::noted, "Weft orthogonalises whole matrices, with the same coefficients in each step",
     "muon-coefficient-type muon-fp32-matmul-prec muon-tp-mode muon-use-syrk"},
    {Fate::noted, "Weft trains the same function, with its weights stored otherwise",
     "apply-layernorm-1p rotary-interleaved"},
    {Fate::noted, "Weft does not pad the vocabulary; --padded-vocab-size sets its size",
     "make-vocab-size-divisible-by no-pad-vocab-size"},
    {Fate::noted, "Weft always does that",
     "calculate-per-token-loss deterministic-mode exit-signal-handler exit-signal-handler-for-dataloader "
     "exit-signal-handler-for-training async-save override-opt-param-scheduler npu-deterministic"},
    {Fate::noted, "Weft runs no final test", "test-data-path"},
    {Fate::noted, "Weft's checkpoints have a format of their own, and hold all that a resume needs",
     "ckpt-assume-constant-structure ckpt-drop-redundant-extra-state ckpt-format ckpt-fully-parallel-load "
     "ckpt-fully-parallel-load-exchange-algo ckpt-fully-parallel-load-per-rank-objects "
     "ckpt-fully-parallel-load-process-group ckpt-fully-parallel-save ckpt-fully-parallel-save-process-group "
     "ckpt-pg-tensors-cache-create ckpt-pg-tensors-cache-path no-ckpt-fully-parallel-save "
     "no-ckpt-load-validate-sharding-integrity dist-ckpt-format dist-ckpt-optim-fully-reshardable "
     "dist-ckpt-save-pre-mcore-014 dist-ckpt-strictness dist-ckpt-workers use-dist-ckpt auto-detect-ckpt-format "
     "no-save-optim no-save-rng no-load-rng non-persistent-ckpt-type non-persistent-global-ckpt-dir "
     "non-persistent-local-ckpt-algo non-persistent-local-ckpt-dir non-persistent-save-interval "
     "use-persistent-ckpt-worker async-ckpt-cpu-priority async-ckpt-io-priority async-ckpt-use-cpu-shm async-strategy "
     "replication replication-factor replication-jump verify-integrity no-save-tokenizer-assets "
     "load-main-params-from-ckpt"},
    {Fate::noted, "Weft logs each step to metrics.jsonl and to TensorBoard, in the run's folder",
     "log-device-memory-used log-energy log-interval log-max-attention-logit log-memory-interval "
     "log-memory-to-tensorboard log-num-zeros-in-grad log-params-norm log-progress log-straggler log-throughput "
     "log-timers-to-tensorboard log-validation-ppl-to-tensorboard log-world-size-to-tensorboard "
     "log-batch-size-to-tensorboard log-learning-rate-to-tensorboard no-log-loss-scale-to-tensorboard "
     "no-log-learnig-rate-to-tensorboard tensorboard-dir tensorboard-log-interval tensorboard-queue-size "
     "timing-log-level timing-log-option one-logger-async "
     "one-logger-project one-logger-run-name no-one-logger app-tag-run-name app-tag-run-version otel-enabled "
     "otel-service-name otel-span-groups logging-level no-barrier-with-level-1-timing moe-per-layer-logging "
     "config-logger-dir op-cal-tflops"},
    {Fate::noted, "--trace profiles a run",
     "profile profile-ranks profile-step-end profile-step-start use-pytorch-profiler "
     "pytorch-profiler-collect-callstack pytorch-profiler-collect-chakra pytorch-profiler-collect-shapes "
     "record-memory-history memory-snapshot-path record-shapes nvtx-ranges profile-level profile-with-cpu "
     "profile-with-stack profile-with-memory profile-record-shapes profile-save-path"},
    {Fate::noted, "Weft chooses that part of the layout itself, which leaves the result alone",
     "num-distributed-optimizer-instances outer-dp-sharding-strategy pipeline-model-parallel-comm-backend "
     "pipeline-model-parallel-layout account-for-embedding-in-pipeline-split account-for-loss-in-pipeline-split "
     "microbatch-group-size-per-virtual-pipeline-stage hierarchical-context-parallel-sizes use-tp-pp-dp-mapping "
     "recompute-method recompute-num-layers recompute-modules moe-layer-recompute distribute-saved-activations "
     "eval-micro-batch-size optimizer-offload-fraction ulysses-degree-in-cp cp-window-size tp-2d tp-x tp-y "
     "unaligned-linear pipeline-num-transformer-layers layerzero-config fsdp2-config-path "
     "enable-recompute-layers-per-pp-rank recompute-activation-function-num-layers recompute-norm-num-layers "
     "recompute-in-bubble recompute-in-advance moe-zero-memory moe-zero-memory-num-layers"},
    {Fate::noted, "tuning of Megatron's own implementation, which Weft passes over",
     "use-mcore-models use-legacy-models transformer-impl attention-backend use-flash-attn flash-attention-version "
     "no-masked-softmax-fusion no-bias-swiglu-fusion no-bias-dropout-fusion no-rope-fusion no-persist-layer-norm "
     "no-gradient-accumulation-fusion no-gradient-reduce-div-fusion cross-entropy-fusion-impl "
     "cross-entropy-loss-fusion fused-residual-rmsnorm use-te-activation-func use-transformer-engine-op-fuser "
     "disable-jit-fuser overlap-cpu-optimizer-d2h-h2d overlap-dispatch-backward-with-experts-wgrad overlap-grad-reduce "
     "overlap-moe-expert-parallel-comm overlap-p2p-communication-warmup-flush overlap-param-gather "
     "overlap-param-gather-with-optimizer-step no-overlap-p2p-communication no-align-grad-reduce no-align-param-gather "
     "tp-comm-bootstrap-backend tp-comm-overlap tp-comm-overlap-cfg tp-comm-overlap-rs-dgrad no-tp-comm-bulk-dgrad "
     "no-tp-comm-bulk-wgrad no-tp-comm-overlap-ag no-tp-comm-overlap-rs no-tp-comm-split-ag no-tp-comm-split-rs "
     "disable-tp-comm-bulk-dgrad disable-tp-comm-bulk-wgrad disable-tp-comm-overlap-ag disable-tp-comm-overlap-rs "
     "disable-tp-comm-split-ag disable-tp-comm-split-rs ddp-average-in-collective ddp-bucket-size ddp-num-buckets "
     "ddp-pad-buckets-for-high-nccl-busbw ddp-param-name-patterns-for-fp32-local-accumulation "
     "ddp-reduce-scatter-with-fp32-accumulation no-async-tensor-model-parallel-allreduce "
     "no-scatter-gather-tensors-in-pipeline use-ring-exchange-p2p delay-wgrad-compute defer-embedding-wgrad-compute "
     "wgrad-deferral-limit megatron-fsdp-enable-fine-grained-param-gather megatron-fsdp-max-pool-double-buffer "
     "megatron-fsdp-version fsdp-db-use-persist-buf-on-alloc-fail fsdp-double-buffer fsdp-manual-registration "
     "torch-fsdp2-no-reshard-after-forward nccl-all-reduce-for-prefill nccl-communicator-config-path use-nccl-ub "
     "use-sharp sharp-enabled-group high-priority-a2a-comm-stream high-priority-stream-groups distributed-backend "
     "distributed-timeout-seconds-after-init disable-gloo-process-groups local-rank lazy-mpu-init "
     "flight-recorder-dump-path flight-recorder-include-stack-trace flight-recorder-trace-buffer-size moe-grouped-gemm "
     "moe-use-legacy-grouped-gemm moe-token-dispatcher-type moe-permute-fusion moe-router-fusion moe-enable-deepep "
     "moe-flex-dispatcher-backend moe-flex-dispatcher-num-sms moe-deepep-num-sms moe-hybridep-num-blocks-permute "
     "moe-hybridep-num-blocks-unpermute moe-hybridep-num-sms moe-hybridep-num-sms-preprocessing "
     "moe-hybridep-pad-uneven-dispatch-inputs moe-token-drop-policy cuda-graph-impl cuda-graph-modules "
     "cuda-graph-scope cuda-graph-warmup-steps enable-cuda-graph external-cuda-graph te-rng-tracker "
     "optimizer-cuda-graph use-torch-optimizer-for-cpu-offload no-pin-cpu-grads no-pin-cpu-params "
     "cpu-offloading-num-layers cpu-offloading-retain-pinned-cpu-buffers fine-grained-activation-offloading "
     "fine-grained-offloading-max-inflight-offloads offload-modules use-cpu-initialization init-model-with-meta-device "
     "manual-gc manual-gc-interval no-manual-gc-eval empty-unused-memory-level train-sync-interval "
     "no-check-for-nan-in-loss-and-grad check-for-large-grads check-for-spiky-loss "
     "check-weight-hash-across-dp-replicas-interval rerun-mode inprocess-active-world-size inprocess-barrier-timeout "
     "inprocess-completion-timeout inprocess-empty-cuda-cache inprocess-granularity inprocess-hard-timeout "
     "inprocess-heartbeat-interval inprocess-heartbeat-timeout inprocess-last-call-wait inprocess-max-iterations "
     "inprocess-monitor-process-interval inprocess-monitor-thread-interval inprocess-progress-watchdog-interval "
     "inprocess-restart inprocess-soft-timeout inprocess-termination-grace-time enable-ft-package calc-ft-timeouts "
     "adlr-autoresume adlr-autoresume-interval straggler-ctrlr-port straggler-minmax-count "
     "disable-straggler-on-startup enable-experimental num-workers dataloader-type dataloader-fast-cache-load "
     "dataloader-defer-npy-index-mmap data-cache-path data-impl no-mmap-bin-files "
     "no-create-attention-mask-in-dataloader num-dataset-builder-threads mid-level-dataset-surplus "
     "tiktoken-num-special-tokens tiktoken-pattern tokenizer-hf-no-include-special-tokens tokenizer-hf-no-use-fast "
     "tokenizer-sentencepiece-legacy trust-remote-code moe-shared-expert-overlap mla-down-proj-fusion "
     "use-fused-weighted-squared-relu is-hybrid-model disable-mamba-mem-eff-path export-model-type "
     "export-force-local-attention short-seq-prob"},
    {Fate::noted, "tuning for Ascend's NPUs, which Weft passes over",
     "use-fused-rmsnorm use-fused-swiglu use-fused-rotary-pos-emb use-fused-ring-attention-update "
     "use-fused-moe-token-permute-and-unpermute use-fusion-attn-v2 gemm-gradient-accumulation-fusion use-ascend-mc2 "
     "use-ascend-coc coc-mode coc-parallel-num coc-fused-kernel reuse-fp32-param use-cp-send-recv-overlap "
     "use-ulysses-allgather-kv context-parallel-kv-cache-policy context-parallel-cache-interval attention-mask-type "
     "attention-mask-on-cpu megatron-cp-in-bnsd variable-seq-lengths swap-attention swap-modules swap-optimizer-times "
     "smart-swap optimize-send-recv-comm dualpipev-dw-detach enable-overlap-ag-with-matmul "
     "enable-overlap-matmul-with-rs enable-backward-overlap-ag-with-matmul moe-permutation-async-comm "
     "moe-alltoall-overlap-comm moe-allgather-overlap-comm moe-alltoall-mc2 moe-fb-overlap enable-token-rearrange-opt "
     "use-pipe-experts pipe-experts-multi-stream pipe-experts-multi-data hccl-group-buffer hccl-group-buffer-adaptive "
     "hccl-op-mode hccl-slice-size disable-gloo-group async-log-allreduce param-and-grad-buffer-pad "
     "reset-bucket-group-order jit-compile tokenizer-not-use-fast"},
};

std::vector<std::string> names_in(const FlagGroup& group) {
  std::istringstream list{std::string(group.names)};
  std::vector<std::string> names;
  for (std::string name; list >> name;) names.push_back(name);
  return names;
}

}  // namespace

const FlagGroup* find_group(std::string_view name) {
  const FlagGroup* by_prefix = nullptr;
  for (const FlagGroup& group : flag_groups) {
    for (const std::string& known : names_in(group)) {
      if (name == known) return &group;
      if (group.fate == Fate::refused && known.ends_with('*') && name.starts_with(known.substr(0, known.size() - 1)))
        by_prefix = &group;
    }
  }
  return by_prefix;
}

std::vector<std::string> known_flags() {
  std::vector<std::string> names;
  for (const FlagGroup& group : flag_groups) {
    for (const std::string& name : names_in(group)) {
      if (!name.ends_with('*')) names.push_back(name);
    }
  }
  return names;
}

}  // namespace weft::megatron
