"""The mathematics of extreme learning machines, as plain functions of tensors on any device."""
