package fleet

// LastSample returns the newest, if there is one. Unlike [Box.Samples] it asks nothing of the sandbox.
func (b *Box) LastSample() (Sample, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if n := len(b.meter.samples); n > 0 {
		return b.meter.samples[n-1], true
	}
	return Sample{}, false
}
