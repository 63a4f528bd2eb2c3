package bench

import (
	"bytes"
	"testing"

	"github.com/eclipse/paho.mqtt.golang/packets"

	"bridge/internal/stompframe"
)

// BenchmarkReadDelivery compares the load's own reading of a delivery with a full decoder's.
// The load shares its cores with the broker, so what it spends here is missing from each figure.
func BenchmarkReadDelivery(b *testing.B) {
	payload := bytes.Repeat([]byte("x"), 64)
	publish := encodePacket(&packets.PublishPacket{FixedHeader: packets.FixedHeader{MessageType: packets.Publish}, TopicName: "bench/1", Payload: payload})
	message := stompframe.Finish([]byte("MESSAGE\nsubscription:1\ndestination:/topic/bench.1\nmessage-id:1234567890123\n"+
		"content-length:64\ntimestamp:1800000000000\npriority:4\n"), payload)
	c := &conn{load: &Load{Size: len(payload)}}
	skim := func(client protocolClient, data []byte) func() ([]byte, error) {
		return func() ([]byte, error) {
			n, _ := client.cut(data)
			e, err := client.read(c, data[:n])
			return e.payload, err
		}
	}
	var reader bytes.Reader
	var source frameSource
	decoder := stompframe.Decoder{Version: stompframe.V12}
	for name, read := range map[string]func() ([]byte, error){
		"mqtt/own":  skim(new(mqttClient), publish),
		"stomp/own": skim(new(stompClient), message),
		"mqtt/paho": func() ([]byte, error) {
			reader.Reset(publish)
			p, err := packets.ReadPacket(&reader)
			if p, ok := p.(*packets.PublishPacket); ok {
				return p.Payload, err
			}
			return nil, err
		},
		"stomp/stompframe": func() ([]byte, error) {
			source = message
			f, err := decoder.Read(&source)
			return f.Body, err
		},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if got, err := read(); len(got) != len(payload) || err != nil {
					b.Fatalf("read %q, %v", got, err)
				}
			}
		})
	}
}
