package xmpp_test

import (
	"io"
	"net"
	"runtime"
	"strings"
	"testing"

	"bridge/core"
)

// BenchmarkFanOut publishes a message of 256 bytes to 50 recipients in each iteration.
func BenchmarkFanOut(b *testing.B) {
	const recipients, batch = 50, 50
	for name, request := range map[string]string{"node": subscribeTo("a/b", "ann@localhost/desk"), "room": join} {
		b.Run(name, func(b *testing.B) {
			broker, s := start(b)
			for i := range recipients {
				near, far := net.Pipe()
				go s.ServeConn(far)
				go io.Copy(io.Discard, near) //nolint:errcheck // it ends with the server
				_, _ = io.WriteString(near, strings.ReplaceAll(logIn+request, "desk", strings.Repeat("d", i+1)))
				_, _ = io.WriteString(near, " ") // it is read once the request has been handled
			}
			publisher, err := broker.Connect(core.ClientInfo{}, io.Discard, nil)
			check(b, err)
			defer publisher.Close(nil)
			body, published := []byte(strings.Repeat("x", 256)), int64(0)
			for b.Loop() {
				check(b, publisher.Submit(core.Request{Message: core.NewMessage(core.TopicAddress("a/b"), body)}))
				published++
				if published%batch == 0 {
					publisher.Flush()
					for broker.Operator().Stats().Protocols["xmpp"].Sent < published*recipients {
						runtime.Gosched()
					}
				}
			}
		})
	}
}
