def state(folder):
    """Everything below the folder, hidden or not: each file's content and time, and None for each folder."""
    return {
        path.relative_to(folder).as_posix(): (path.read_bytes(), path.stat().st_mtime_ns) if path.is_file() else None
        for path in folder.rglob("*")
    }
