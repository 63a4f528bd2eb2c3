package mqtt

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestPacketIDIsTheUsualOneUnlessThatIsInUse(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 1))
	for _, step := range []uint64{3, math.MaxUint16 / 5, math.MaxUint16} {
		var p packetIDs
		var used []uint16
		message := uint64(1 << 40)
		for range 20_000 {
			if len(used) > 0 && dice.IntN(8) < 3+len(used)/4 {
				at := dice.IntN(len(used)) * dice.IntN(2) // mostly the oldest
				p.remove(used[at])
				used = slices.Delete(used, at, at+1)
				continue
			}
			message += step * (dice.Uint64N(8) - 1) // now and then it goes back, as for a redelivery
			id, _ := p.add(inflight{}, message)
			if slices.Contains(used, id) || id != usualID(message) && !slices.Contains(used, usualID(message)) {
				t.Fatalf("message %d got %d, whose usual one is %d, beside %v", message, id, usualID(message), used)
			}
			used = append(used, id)
		}
	}
}
