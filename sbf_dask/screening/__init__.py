"""Keep or remove reads by the filters that they match."""
