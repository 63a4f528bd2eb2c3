package feed_test

import (
	"strings"
	"testing"
)

const users = `
topics: [{match: "site/#", history: 10}]
users:
  - {name: root, password: root, admin: true}
  - name: ann
    password: secret
    allow:
      - {actions: [subscribe], topic: "site/#"}
      - {actions: [subscribe], queue: jobs}
    deny: [{actions: [subscribe], topic: site/private}]
`

func TestLoginIsAskedForAndPermissionsHold(t *testing.T) {
	b, c := start(t, users)
	contains(t, c.want(401, "POST", "/topics/site/a", "x").Get("WWW-Authenticate"), "Basic")
	ann := c.as("ann", "secret")
	for _, request := range []string{
		"POST /topics/site/a", "POST /queues/jobs", "GET /topics/other", "GET /topics/other?wait=0s", "POST /leases?queue=other",
		"PUT /topics/site/a?entry=1", "DELETE /topics/site/a?entry=1", "GET /topics/site/private?entry=1",
	} {
		method, target, _ := strings.Cut(request, " ")
		ann.want(403, method, target, "")
	}
	c.as("ann", "not-her-password").want(401, "GET", "/topics/site/a", "")
	equal(t, strings.Contains(b.Logs(), "not-her-password"), false)
}

func TestDenyInsideAnAllowedFilterHoldsOnEveryPath(t *testing.T) {
	_, c := start(t, users)
	root, ann := c.as("root", "root"), c.as("ann", "secret")
	live := ann.stream("/topics/site/%23")
	root.post("/topics/site/private?retain=true", "hidden")
	root.post("/topics/site/public?retain=true", "shown")

	live.expect("shown")
	same(t, ann.page("GET", "/topics/site/%23").bodies(), "shown")
	for _, target := range []string{"/topics/site/%23", "/atom"} {
		body := ann.want(200, "GET", target, "").body
		contains(t, body, "site/public")
		equal(t, strings.Contains(body, "hidden") || strings.Contains(body, "private"), false)
	}
}

func TestReloadReachesWhatIsBufferedAndWhoIsConnected(t *testing.T) {
	b, c := start(t, users)
	root, ann := c.as("root", "root"), c.as("ann", "secret")
	live, cursor := ann.stream("/topics/site/%23"), ann.page("GET", "/topics/site/%23").Next
	root.post("/topics/site/a", "now private")
	root.post("/topics/site/b", "still public")
	live.expect("now private", "still public")

	b.Reload(strings.Replace(users, "site/private", "site/a", 1))
	same(t, ann.collect("/topics/site/%23", cursor, 1).bodies(), "still public")
	b.Reload(strings.Replace(users, "ann", "bob", 1))
	live.expect("end")
}

func TestLeaseBelongsToItsUser(t *testing.T) {
	_, c := start(t, users)
	root, ann := c.as("root", "root"), c.as("ann", "secret")
	root.post("/queues/jobs", "a")
	lease := "/leases/" + root.page("POST", "/leases?queue=jobs").Messages[0].Lease
	ann.want(404, "DELETE", lease, "")
	root.want(204, "DELETE", lease, "")
}

func TestCORSFollowsTheAllowedOrigins(t *testing.T) {
	const app = "https://app.example.org"
	_, c := start(t, users+"http: {allowed_origins: ["+app+"]}")
	preflight := c.want(204, "OPTIONS", "/topics/a", "", "Origin", app, "Access-Control-Request-Method", "POST")
	equal(t, preflight.Get("Access-Control-Allow-Origin"), app)
	contains(t, preflight.Get("Access-Control-Allow-Headers"), "Authorization")
	root := c.as("root", "root")
	equal(t, root.want(200, "POST", "/topics/a", "x", "Origin", app).Get("Access-Control-Allow-Origin"), app)
	equal(t, root.want(403, "POST", "/topics/a", "x", "Origin", "https://other.example.org").Get("Access-Control-Allow-Origin"), "")
}

func TestOnlyItsAuthorOrWhoMayPurgeEditsAnEntry(t *testing.T) {
	_, c := start(t, users+`  - {name: bob, password: b, allow: [{actions: [publish], topic: "site/#"}]}
  - {name: eve, password: e, allow: [{actions: [publish], topic: "site/#"}]}
  - {name: mod, password: m, allow: [{actions: [purge], topic: "site/#"}]}`)
	bob, eve := c.as("bob", "b"), c.as("eve", "e")
	post := func() string {
		return bob.want(201, "POST", "/topics/site/a", entry("mine"), "Content-Type", entryType).Get("Location")
	}
	location := post()
	eve.want(403, "DELETE", location, "")
	eve.want(403, "PUT", location, entry("hers"), "Content-Type", entryType)
	bob.want(200, "PUT", location, entry("still mine"), "Content-Type", entryType)
	bob.want(204, "DELETE", location, "")
	c.as("mod", "m").want(204, "DELETE", post(), "")
}
