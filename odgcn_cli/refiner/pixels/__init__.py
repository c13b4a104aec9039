"""What the `hkrm` stage sees: a frozen backbone's features, pooled over boxes. Imported only with images."""
