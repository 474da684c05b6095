package guestwire

// A held connection writes nothing, so that its guest can be frozen or saved. Writers wait.

// Hold holds the host's end. Each writer that then has to wait first calls wake, if that isn't nil.
func (c *Conn) Hold(wake func()) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	c.hold(wake)
}

func (c *Conn) hold(wake func()) {
	c.held, c.wake = make(chan struct{}), wake
	c.holding.Store(true)
}

// Drain holds both ends, and returns when nothing is on its way in either direction.
// A snapshot then has the guest between two frames, and the stream may be replaced.
func (c *Conn) Drain() error {
	c.writeMu.Lock()
	c.drained = true
	c.hold(nil)
	err := c.put(frame{kind: kindHold})
	c.writeMu.Unlock()
	if err != nil {
		return err
	}
	select {
	case <-c.peerHeld:
		return nil
	case <-c.done:
		return c.err
	}
}

// Release ends a hold, if there is one.
func (c *Conn) Release() {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	if c.drained {
		_ = c.put(frame{kind: kindRelease}) // the next writer finds a broken stream too
	}
	if c.held != nil {
		close(c.held)
	}
	c.held, c.drained = nil, false
	c.holding.Store(false)
}

// Held reports whether a writer would have to wait.
func (c *Conn) Held() bool { return c.holding.Load() }

// answerHold is the guest's part of Drain.
func (c *Conn) answerHold() error {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	if c.held == nil {
		c.hold(nil)
	}
	return c.put(frame{kind: kindHold})
}

// awaitTurn returns with writeMu held, unless it fails.
func (c *Conn) awaitTurn() error {
	for c.writeMu.Lock(); c.held != nil; c.writeMu.Lock() {
		held, wake := c.held, c.wake
		if c.writeMu.Unlock(); wake != nil {
			wake()
		}
		select {
		case <-held:
		case <-c.done:
			return c.err
		}
	}
	return nil
}

// Drained reports whether the receiver has had all that has arrived, and waits for more.
func (ch *Channel) Drained() bool {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	return ch.waiting && len(ch.queue) == 0
}
