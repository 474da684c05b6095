package budget

// The upload limit is a budget too. A gateway takes it a part at a time, before it sends, and
// returns what it didn't use. A crash can therefore waste a part, but never use one twice.

// uploadAccount stands in the place of an action's name, which can't have a line break.
const uploadAccount = "\nupload"

// uploadParts is how many parts what is left is cut into. More would mean more writes to the
// disk, and fewer would let idle clones hold what a busy one needs.
const uploadParts = 64

// TakeUpload reserves at least need bytes of the limit, and returns how many. It returns 0 if there aren't so many left.
func (b *Tracker) TakeUpload(need, limit int64) (taken int64, err error) {
	err = b.changeUpload(func(used int64) int64 {
		if left := limit - used; 0 < need && need <= left {
			taken = max(need, left/uploadParts)
		}
		return taken
	})
	if err != nil {
		return 0, err
	}
	return taken, nil
}

// ReturnUpload gives back bytes that were taken and not sent.
func (b *Tracker) ReturnUpload(unused int64) error {
	return b.changeUpload(func(used int64) int64 { return -min(unused, used) })
}

// Uploaded returns what the task had taken when it became a family, or has taken if it is none.
func (b *Tracker) Uploaded() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.uploaded
}

// changeUpload adds what change returns to the bytes that are used.
func (b *Tracker) changeUpload(change func(used int64) int64) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.family == "" {
		b.uploaded += change(b.uploaded)
		return nil
	}
	shared := accountStore{home: b.home}
	defer shared.close()
	a, err := shared.readFamily(b.family, uploadAccount)
	if err != nil {
		return err
	}
	if a.Uploaded == nil { // the first member to send makes the account, so an offline family has none
		a.Uploaded = new(b.uploaded)
	}
	by := change(*a.Uploaded)
	if by == 0 {
		return nil
	}
	*a.Uploaded += by
	return shared.write(a, usage{})
}
