"""Files that we write: put in place atomically, versioned and checksummed."""
