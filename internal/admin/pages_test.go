package admin

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
)

func TestLaterPagesOfALongListDoNotCollectItAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := new(Handler)
		expect := func(collects bool, user, target string, length int) {
			t.Helper()
			r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, target, nil)
			collected := false
			wholeList(h, &call{r: r, query: r.URL.Query(), user: core.Identity{Name: user}}, func() []int {
				collected = true
				return make([]int, length)
			})
			if collected != collects {
				t.Errorf("%s asks for %s: collected is %t", user, target, collected)
			}
		}
		const long = leastKept + 1
		expect(true, "ann", "/users?search=a", long)
		expect(false, "ann", "/users?search=a&after=b&limit=5", long)
		expect(true, "ann", "/users?search=a", long)
		expect(true, "bob", "/users?search=a&after=b", long)
		expect(true, "ann", "/users?search=b&after=b", long)
		expect(true, "ann", "/topics?search=a&after=b", long)

		time.Sleep(keptListLife + 1)
		expect(true, "ann", "/users?search=a&after=b", long)
		h.kept.clear()
		expect(true, "ann", "/users?search=a&after=b", leastKept)
		expect(true, "ann", "/users?search=a&after=b", leastKept)
	})
}
