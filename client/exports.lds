MUSTER_0.1 {
  global: muster_*;
  local: *;
};
