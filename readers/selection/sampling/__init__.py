"""The arguments that choose and weigh samples: `subset`, `weights`, and the `records` they see."""
