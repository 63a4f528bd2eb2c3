package codec

// An Answer is a method that a server sends, with those of its arguments that a client of ours needs.
type Answer struct {
	Method Method

	Mechanisms string // of connection.start
	FrameMax   uint32 // of connection.tune

	Code uint16 // of a close or a return
	Text string

	Consumer      string
	Tag           uint64
	Multiple      bool
	Exchange, Key string
}

// ParseAnswer reads the payload of a method frame.
func ParseAnswer(payload string) (Answer, error) {
	r := reader{rest: payload}
	a := Answer{Method: Method(r.long())}
	switch a.Method {
	case ConnectionStart:
		r.short()      // the version
		r.longString() // the server's properties
		a.Mechanisms = r.longString()
	case ConnectionTune:
		r.short()
		a.FrameMax = r.long()
	case ConnectionClose, ChannelClose:
		a.Code, a.Text = r.short(), r.shortString()
	case BasicReturn:
		a.Code, a.Text, a.Exchange, a.Key = r.short(), r.shortString(), r.shortString(), r.shortString()
	case BasicDeliver:
		a.Consumer, a.Tag = r.shortString(), r.longLong()
		r.flag() // redelivered
		a.Exchange, a.Key = r.shortString(), r.shortString()
	case BasicAck, BasicNack:
		a.Tag, a.Multiple = r.longLong(), r.flag()
	}
	r.rest = ""
	return a, r.end()
}
