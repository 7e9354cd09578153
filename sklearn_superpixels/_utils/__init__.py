"""Parameter validation, parallel execution and type aliases."""
