package codec

// A reader takes fields off a payload. After the first that does not fit, it returns zeros.
type reader struct {
	rest   string
	failed bool
}

func (r *reader) take(n uint64) string {
	if n > uint64(len(r.rest)) {
		r.rest, r.failed = "", true
		return ""
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func bigEndian(bytes string) (n uint64) {
	for i := range len(bytes) {
		n = n<<8 | uint64(bytes[i])
	}
	return n
}

func (r *reader) octet() uint8     { return uint8(bigEndian(r.take(1))) }
func (r *reader) short() uint16    { return uint16(bigEndian(r.take(2))) }
func (r *reader) long() uint32     { return uint32(bigEndian(r.take(4))) }
func (r *reader) longLong() uint64 { return bigEndian(r.take(8)) }

func (r *reader) shortString() string { return r.take(uint64(r.octet())) }
func (r *reader) longString() string  { return r.take(uint64(r.long())) }

// bits takes one octet of flags, the first in its lowest bit.
func (r *reader) bits(flags ...*bool) {
	octet := r.octet()
	for i, flag := range flags {
		*flag = octet&(1<<i) != 0
	}
}

// table takes a table, and checks all that is in it.
func (r *reader) table() Table {
	t := Table(r.longString())
	if !t.valid(maxDepth) {
		r.rest, r.failed = "", true
		return ""
	}
	return t
}

// end reports whether the payload was exactly the fields that were taken.
func (r *reader) end() error {
	if r.failed || r.rest != "" {
		return ErrMalformed
	}
	return nil
}
