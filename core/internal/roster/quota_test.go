package roster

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
		q := new(quotas).get("ann", tenASecond)
		for range 2 {
			if burst, next := q.charge(10), q.charge(5); burst > 0 || next != time.Second/2 {
				t.Errorf("the first ten wait %v and five more %v", burst, next)
			}
			time.Sleep(time.Hour) // saves nothing up
		}
	})
}

func TestOnlyIdleQuotasAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var users quotas
		connected := users.get("ann", tenASecond)
		connected.connections[new(Conn)] = struct{}{}
		indebted := users.get("bob", tenASecond)
		indebted.charge(100)
		for n := range 1000 {
			users.get(strconv.Itoa(n), tenASecond)
		}
		if len(users.byUser) > 10 || users.get("ann", tenASecond) != connected || users.get("bob", tenASecond) != indebted {
			t.Errorf("%d quotas are kept, want ann's, bob's and few others", len(users.byUser))
		}
	})
}
