package quota

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core/internal/policy"
)

var tenASecond = policy.UserLimits{Publishes: 10, Period: time.Second}

func TestOnePeriodsWorthPassesAtOnceAndTheRestWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := new(Table[int]).Get("ann", tenASecond)
		for range 2 {
			if burst, next := q.Charge(10), q.Charge(5); burst > 0 || next != time.Second/2 {
				t.Errorf("the first ten wait %v and five more %v", burst, next)
			}
			time.Sleep(time.Hour) // saves nothing up
		}
	})
}

func TestOnlyIdleQuotasAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var users Table[int]
		connected := users.Get("ann", tenASecond)
		connected.Connections[1] = struct{}{}
		indebted := users.Get("bob", tenASecond)
		indebted.Charge(100)
		for n := range 1000 {
			users.Get(strconv.Itoa(n), tenASecond)
		}
		if len(users.byUser) > 10 || users.Get("ann", tenASecond) != connected || users.Get("bob", tenASecond) != indebted {
			t.Errorf("%d quotas are kept, want ann's, bob's and few others", len(users.byUser))
		}
	})
}
