package gitdir

import "encoding/binary"

// sizeVarint returns a number of at most 49 bits and its length, which is 0 if it is malformed.
func sizeVarint(b []byte) (value int64, length int) {
	v, n := binary.Uvarint(b[:min(len(b), 7)])
	return int64(v), max(n, 0)
}

// applyDelta builds an object from its base and a pack's instructions, if allow accepts its size.
func applyDelta(base, delta []byte, allow func(size int64) error) ([]byte, error) {
	const shortest, isCopy, defaultLength = 4, 0x80, 0x10000
	baseSize, n := sizeVarint(delta)
	size, m := sizeVarint(delta[n:])
	if len(delta) < shortest || n == 0 || m == 0 || baseSize != int64(len(base)) {
		return nil, errDamaged
	} else if err := allow(size); err != nil {
		return nil, err
	}
	out := make([]byte, 0, size)
	for rest := delta[n+m:]; len(rest) > 0; {
		op := rest[0]
		var piece []byte
		if rest = rest[1:]; op&isCopy != 0 {
			var fields int64 // four bytes of offset and three of length, each there if its bit is set
			for i := range 7 {
				if op>>i&1 == 0 {
					continue
				} else if len(rest) == 0 {
					return nil, errDamaged
				}
				fields, rest = fields|int64(rest[0])<<(8*i), rest[1:]
			}
			from, length := fields&0xffffffff, fields>>32
			if length == 0 {
				length = defaultLength
			}
			if from+length <= baseSize {
				piece = base[from : from+length]
			}
		} else if int(op) <= len(rest) {
			piece, rest = rest[:op], rest[op:]
		}
		if len(piece) == 0 || int64(len(out)+len(piece)) > size {
			return nil, errDamaged
		}
		out = append(out, piece...)
	}
	if int64(len(out)) != size {
		return nil, errDamaged
	}
	return out, nil
}
