{
  global: ncclProfiler_v*;
  local: *;
};
