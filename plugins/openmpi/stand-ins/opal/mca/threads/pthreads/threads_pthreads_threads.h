/* Debian 13 leaves this header out. Nothing that the component binds depends on it. */
