package fleet

// Paused reports whether the sandbox is paused.
func (b *Box) Paused() bool { return false }
