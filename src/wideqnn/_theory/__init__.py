"""The theorems of Melchor Hernandez et al., and the distances that they bound."""
