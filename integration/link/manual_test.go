package link_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// Only the host and the files of each block are replaced.
func TestTheManualsBlockForEachCloudWorksAgainstItsFake(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "links.md"))
	peer.Check(t, err)
	for _, p := range clouds {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			p.clientCertificate = true // the fake has no other TLS
			f := startFake(t, p, "site1/cmd/#")
			block := regexp.MustCompile("(?s)links:\n  - name: " + p.name + "\n[^`]*").FindString(string(manual))
			block = regexp.MustCompile(`mqtts://\S+`).ReplaceAllString(block, "mqtts://"+f.addr())
			block = regexp.MustCompile(`(?m)^ +(cert|key): .*\n`).ReplaceAllString(block, "")
			for key := range strings.SplitSeq(f.tlsFiles, ", ") {
				block += "    " + key + "\n"
			}
			local := harness.New(t, block)
			local.Env = append(local.Env, "EMQX_PASSWORD=secret")
			local.Start()
			awaitUp(t, local)
			f.awaitRetained("site1/online", "1")

			here := at(t, local)
			near := here.watch(peer.Topic("cmd/#"))
			here.publish(peer.Numbered(peer.Topic("sensors/a"), 0, 20)...)
			checkEachNumber(t, "out", f.received("site1/sensors/a", 20), 20)
			f.send([]peer.Message{say("site1/cmd/reboot", "now")})
			near.Expect(t, say("cmd/reboot", "now"))
			local.Kill()
			f.awaitRetained("site1/online", "0")
		})
	}
}
