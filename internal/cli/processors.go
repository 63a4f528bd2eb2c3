package cli

import (
	"os"
	"runtime"
)

// addProcessor gives the scheduler one processor more than there are cores, unless the operator has set GOMAXPROCS.
// A goroutine keeps its processor during a sync. With none to spare, the runtime takes that one away each
// time, and then watches so closely for the next such call that it costs more than the sync.
func addProcessor() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1)
	}
}
