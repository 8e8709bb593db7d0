# Builds the Python that calls reward functions into the binary, so that the bare program needs no package for it.
set(reward_server_file ${PROJECT_SOURCE_DIR}/python/weft/_rewards.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${reward_server_file})
file(READ ${reward_server_file} reward_server)
file(CONFIGURE OUTPUT generated/reward_server.inc CONTENT "R\"python(@reward_server@)python\"\n" @ONLY)
target_include_directories(weft_train PRIVATE ${PROJECT_BINARY_DIR}/generated)
