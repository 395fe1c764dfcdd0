"""Derivatives of any order, from the values and first derivatives that the engines give."""
