"""⟨Z_a⟩ for masks a that change at every call, by three methods."""
