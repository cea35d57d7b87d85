"""Every use case, once. Routes, pages, modules and commands call these, and the REST client sends them."""
