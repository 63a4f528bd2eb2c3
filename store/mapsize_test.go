package store

import (
	"math/bits"
	"testing"
)

func TestMapsOfFullFilesLeaveA32BitProcessHalfAGigabyte(t *testing.T) {
	mapped := func(bytes int64) int64 { return 1 << bits.Len64(uint64(bytes-1)) }
	for _, c := range []struct {
		system, arch string
		addresses    int64
	}{{"linux", "arm", 3 << 30}, {"linux", "mipsle", 2 << 30}, {"windows", "386", 2 << 30}} {
		store, scratch := largestLimits(32, c.system, c.arch)
		// A compaction's copy takes at most half of its file.
		all := mapped(store*11/10) + mapped(store/2) + mapped(scratch*11/10) + mapped(scratch/2)
		if store == 0 || scratch == 0 || mapped(store*11/10) > 1<<30 || c.addresses-all < 512<<20 {
			t.Errorf("on %s/%s, limits of %d and %d MB map %d MB", c.system, c.arch, store>>20, scratch>>20, all>>20)
		}
	}
}
