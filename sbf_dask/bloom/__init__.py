"""The filter on one device, and the operations that the cluster layer builds on."""
