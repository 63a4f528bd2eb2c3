package crash

import (
	"flag"
	"testing"
)

// The clusters' tests mostly wait for elections, so more tests can run at once than there are cores.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4")
	m.Run()
}
