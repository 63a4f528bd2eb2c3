package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestDockerfileDescribesTheSameImage(t *testing.T) {
	text, err := os.ReadFile("../../Dockerfile")
	if err != nil {
		t.Fatal(err)
	}
	_, stage, _ := strings.Cut(string(text), "FROM scratch\n")
	var got []string
	for line := range strings.Lines(stage) {
		words := strings.Fields(line)
		if words[0] == "COPY" { // its source differs, but not its place or its owner
			place := words[len(words)-1]
			owner := slices.DeleteFunc(words, func(w string) bool { return !strings.HasPrefix(w, "--chown") })
			words = slices.Concat([]string{"COPY"}, owner, []string{place})
		}
		got = append(got, strings.Join(words, " "))
	}
	if want := instructions(); !slices.Equal(got, want) {
		t.Errorf("the Dockerfile has:\n%s\n\nThe image has:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func instructions() (lines []string) {
	for _, f := range files(nil) {
		if f.owner == 0 {
			lines = append(lines, "COPY "+f.path)
		} else {
			lines = append(lines, fmt.Sprintf("COPY --chown=%d:%[1]d %s", f.owner, f.path))
		}
	}
	keys := func(set map[string]struct{}) string { return strings.Join(slices.Sorted(maps.Keys(set)), " ") }
	command := func(words []string) string {
		text, _ := json.Marshal(words) // strings cannot fail
		return string(text)
	}
	check := settings.Healthcheck
	return append(lines,
		"ENV "+strings.Join(settings.Env, " "),
		"USER "+settings.User,
		"WORKDIR "+settings.WorkingDir,
		"VOLUME "+keys(settings.Volumes),
		"EXPOSE "+keys(settings.ExposedPorts),
		fmt.Sprintf("HEALTHCHECK --interval=%s --timeout=%s --start-period=%s --retries=%d %s %s",
			check.Interval, check.Timeout, check.StartPeriod, check.Retries, check.Test[0], command(check.Test[1:])),
		"ENTRYPOINT "+command(settings.Entrypoint),
		"CMD "+command(settings.Cmd),
	)
}
