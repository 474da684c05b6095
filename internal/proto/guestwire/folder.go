package guestwire

const (
	// OpSaveFolder takes a [Folder], and is accepted at once. The guest sends a saved disk of the folder, or
	// nothing if that hasn't changed, and then [KindEnd] and a last Status. An item that is kept is as it was in the Base.
	OpSaveFolder Op = 40
	// OpFlushFolder takes a [Folder]. The guest writes back the files in it that are mapped into memory.
	OpFlushFolder Op = 41
)

// A Folder names one that is a volume, or a copy of one.
type Folder struct {
	Path string
	// Base numbers the last save that the host has stored, and Next this one. A guest that doesn't know the Base sends everything.
	Base, Next int64
	// Known says that the host has the folder as it is now, so nothing is sent.
	Known bool
}

// Fields implements [Message].
func (m *Folder) Fields(c *Coder) {
	c.Text(&m.Path)
	Int(c, &m.Base)
	Int(c, &m.Next)
	c.Bool(&m.Known)
}
