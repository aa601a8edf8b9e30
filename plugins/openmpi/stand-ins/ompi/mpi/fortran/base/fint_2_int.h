/* Debian leaves this out, and op.h needs it only for inline functions. */
