package store

import (
	"errors"
	"io"
	"math/bits"
	"runtime"
	"strings"
	"testing"

	"bridge/core"
)

func TestCommitsGoOnWhenTheFileOutgrowsItsMapDuringABackup(t *testing.T) {
	t.Parallel()
	s, err := Open(t.TempDir(), Options{})
	if err != nil {
		t.Fatal(err)
	}
	s.smallMaps = true
	p, err := s.Open(0)
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		if err := errors.Join(p.Close(), s.Close()); err != nil {
			t.Error(err)
		}
	}()
	slow, w := io.Pipe()
	began, outcome := make(chan struct{}), make(chan error)
	go func() { outcome <- s.Backup(w, func(int64) { close(began) }) }()
	<-began

	m := &core.Message{ID: 1, To: core.QueueAddress("q"), Body: make([]byte, 4<<20)}
	if err := p.Commit(&core.Batch{Messages: []core.Stored{{Message: m, Holds: []core.Hold{{Queue: 1}}}}}); err != nil {
		t.Error(err)
	}
	go func() { _, _ = io.Copy(io.Discard, slow) }()
	defer slow.Close()
	if err := <-outcome; err == nil || !strings.Contains(err.Error(), errOutgrown.Error()) {
		t.Errorf("the backup that gave way: %v", err)
	}
	if err := s.Backup(io.Discard, func(int64) {}); err != nil {
		t.Errorf("the next backup: %v", err)
	}
}

func TestMapLeavesAFileWithNoLimitRoomToDouble(t *testing.T) {
	const size = 100 << 30
	roomy := int64(new(Store).mapSize(size)) >= 2*size
	if plenty := bits.UintSize == 64 && runtime.GOOS != "windows"; roomy != plenty {
		t.Errorf("the map has %d bytes", new(Store).mapSize(size))
	}
}
