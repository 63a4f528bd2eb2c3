package fleet

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
	"bridge/integration/coretest"
)

func visit(t *testing.T, b *core.Broker, name string, stay time.Duration) {
	t.Helper()
	c, err := b.Connect(core.ClientInfo{Protocol: "mqtt", Name: name, StableName: name}, io.Discard, nil)
	if err != nil {
		t.Fatal(err)
	}
	c.Announce()
	time.Sleep(stay)
	c.Close(nil)
}

func TestNamesThatCameOnceAreForgottenBeforeTheDevices(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := coretest.Open(t, t.TempDir())
		limits := core.DefaultLimits()
		limits.Memory = 1 << 20
		if err := b.Configure(core.Settings{Limits: limits}); err != nil {
			t.Fatal(err)
		}
		m := Start(b)
		defer m.Close()
		visit(t, b, "device that stayed", time.Hour)
		visit(t, b, "device that came twice", 0)
		visit(t, b, "device that came twice", 0)
		const scripts = 3000
		for i := range scripts {
			visit(t, b, fmt.Sprintf("script %04d", i), time.Millisecond)
		}
		time.Sleep(2 * checkInterval)

		offline, err := Offline(b)
		if err != nil || len(offline) < 3 || len(m.encodeAll()) > m.budget()*9/8 {
			t.Fatalf("%d clients take %d bytes of %d: %v", len(offline), len(m.encodeAll()), m.budget(), err)
		}
		first, second, oldest, last := offline[0].Sighting().Key, offline[1].Sighting().Key, offline[2].Sighting().Key, offline[len(offline)-1].Sighting().Key
		if !strings.Contains(first, "twice") || !strings.Contains(second, "stayed") || oldest == "mqtt:script 0000" || last != fmt.Sprint("mqtt:script ", scripts-1) {
			t.Errorf("it remembers %q, %q, and %q to %q", first, second, oldest, last)
		}
	})
}

func BenchmarkOfflineListOf100000(b *testing.B) {
	broker, _ := coretest.Open(b, b.TempDir())
	for i := range 100_000 {
		name := fmt.Sprintf("sensor-%06d", i)
		Expect(broker, core.ClientInfo{Protocol: "mqtt", StableName: name, Identity: core.Identity{Name: name}, Remote: "192.0.2.7:51034"}, "it said goodbye")
	}
	defer Start(broker).Close()
	for b.Loop() {
		if offline, err := Offline(broker); err != nil || len(offline) != 100_000 {
			b.Fatal(len(offline), err)
		}
	}
}
