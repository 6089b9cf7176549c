{
  global: TRITONBACKEND_*;
  local: *;
};
