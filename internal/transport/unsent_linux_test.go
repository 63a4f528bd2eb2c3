package transport

import (
	"errors"
	"net"
	"os"
	"testing"
	"time"
)

func TestKernelKeepsLittleForAPeerThatDoesNotRead(t *testing.T) {
	l := listen(t, "127.0.0.1:0", ListenOptions{})
	dial(t, l.Addr())
	conn := must(l.Accept())
	defer conn.Close()
	if taken := fill(t, conn); taken > 1<<20 {
		t.Errorf("the kernel took %d bytes", taken)
	}
}

// fill writes until conn takes no more, and returns how much it took.
func fill(t *testing.T, conn net.Conn) (taken int) {
	for {
		_ = conn.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
		n, err := conn.Write(make([]byte, 16<<20))
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("wrote %d bytes, and got %v", n, err)
		}
		if taken += n; n == 0 && taken > 0 {
			return taken
		}
	}
}
