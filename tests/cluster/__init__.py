"""Tests on a real control plane. As a package, they share one sandbox that ends with them."""
