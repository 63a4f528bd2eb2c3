package codec

// An Answer is a method that a server sends, with those of its arguments that the benchmark's client needs.
type Answer struct {
	Method   Method
	FrameMax uint32 // of connection.tune
	Code     uint16 // of a close
	Text     string
}

// ParseAnswer reads the payload of a method frame.
func ParseAnswer(payload string) (Answer, error) {
	r := reader{rest: payload}
	a := Answer{Method: Method(r.long())}
	switch a.Method {
	case ConnectionTune:
		r.short()
		a.FrameMax = r.long()
	case ConnectionClose, ChannelClose:
		a.Code, a.Text = r.short(), r.shortString()
	}
	r.rest = ""
	return a, r.end()
}
