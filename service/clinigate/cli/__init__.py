"""The `clinigate` command: options in, `clinigate.sdk` called, results out."""
