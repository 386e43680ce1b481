"""A test bed of QEMU guests that records labelled scenarios. See docs/test-bed.md."""
