"""The dense engine: state vectors and density matrices, with adjoint gradients."""
