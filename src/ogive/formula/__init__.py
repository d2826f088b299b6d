"""Parse formulas into terms. No part of a formula is ever executed as Python."""
