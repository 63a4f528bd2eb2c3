package cluster

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/nats-io/jwt/v2"
)

// maxCredentialsBytes has room for the largest JWT that NATS takes.
const maxCredentialsBytes = 2 << 20

// CheckCredentials reports why no NATS server would accept a .creds file. Its errors quote nothing of the file.
func CheckCredentials(file string) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, maxCredentialsBytes))
	if err != nil {
		return err
	}
	user, err := userIn(content)
	if err != nil {
		return fmt.Errorf("%s holds no JWT of a NATS user; make the file with: nsc generate creds", file)
	}
	key, err := publicKeyIn(content)
	if err != nil {
		return fmt.Errorf("%s holds no seed of a NATS user; make the file with: nsc generate creds", file)
	}
	if key != user.Subject && !user.BearerToken {
		return fmt.Errorf("the JWT and the seed in %s belong to different users", file)
	}
	if expiry := time.Unix(user.Expires, 0); user.Expires > 0 && time.Now().After(expiry) {
		return fmt.Errorf("the JWT in %s expired at %s", file, expiry.UTC().Format(time.RFC3339))
	}
	return nil
}

func userIn(credentials []byte) (*jwt.UserClaims, error) {
	token, err := jwt.ParseDecoratedJWT(credentials)
	if err != nil {
		return nil, err
	}
	return jwt.DecodeUserClaims(token)
}

func publicKeyIn(credentials []byte) (string, error) {
	pair, err := jwt.ParseDecoratedUserNKey(credentials)
	if err != nil {
		return "", err
	}
	defer pair.Wipe()
	return pair.PublicKey()
}
