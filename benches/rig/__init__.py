"""The benchmark that benches/run starts, inside its namespaces."""
