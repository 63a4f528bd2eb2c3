package mqtt_test

import (
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"

	"bridge/integration/coretest"
	"bridge/internal/auth"
	"bridge/mqtt"
)

func TestSubscriptionThatMeetsAnOutageIsNotCalledRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const (
			connect   = "\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01a"
			connack   = "\x20\x02\x00\x00"
			subscribe = "\x82\x09\x00\x01\x00\x04news\x01"
		)
		pair := coretest.OpenPair(t)
		s, err := mqtt.NewServer(pair.Broker, mqtt.Options{Auth: auth.New(nil, nil).NewDirectory()})
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		pair.Cut()
		near, far := net.Pipe()
		go s.ServeConn(far)
		_, _ = io.Copy(near, strings.NewReader(connect+subscribe))
		if got, _ := io.ReadAll(near); string(got) != connack {
			t.Errorf("got %q", got)
		}
	})
}
