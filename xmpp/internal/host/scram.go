package host

import (
	"crypto"
	"crypto/hmac"
	"crypto/rand"
	_ "crypto/sha1" //nolint:gosec // for SCRAM-SHA-1, which many clients need
	_ "crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"
)

// SCRAM (RFC 5802) is written out here because mellium.im/sasl needs the salted
// password, with which whoever reads the configuration could log in.

var (
	clientFirst = regexp.MustCompile(`^([ny],(?:a=([^,]+))?,)(n=([^,]+),r=([!-+\--~]+)(?:,.*)?)$`)
	clientFinal = regexp.MustCompile(`^(c=([^,]+),r=([^,]+)(?:,.*)?),p=([^,]+)$`)
	saslName    = strings.NewReplacer("=2C", ",", "=3D", "=")
)

func (st *stream) scram(hash crypto.Hash, message string) (a account, outcome string, err error) {
	first := clientFirst.FindStringSubmatch(message)
	if first == nil {
		return a, "", errMalformed
	}
	header, actAs, bare, name, nonce := first[1], first[2], first[3], first[4], first[5]+rand.Text()
	credentials, encode := st.credentials(), base64.StdEncoding.EncodeToString
	credentials.User = st.host.userNamed(saslName.Replace(name))
	st.claimed = credentials.User
	salt, iterations, storedKey, serverKey, finish := st.host.Users.SCRAM(credentials, hash)

	challenge := fmt.Sprintf("r=%s,s=%s,i=%d", nonce, encode(salt), iterations)
	if message, err = st.challenge(challenge); err != nil {
		return a, "", err
	}
	final := clientFinal.FindStringSubmatch(message)
	if final == nil {
		return a, "", errMalformed
	}
	sign := func(key []byte) []byte {
		mac := hmac.New(hash.New, key)
		mac.Write([]byte(bare + "," + challenge + "," + final[1]))
		return mac.Sum(nil)
	}
	proved := final[2] == encode([]byte(header)) && final[3] == nonce && proves(hash, final[4], sign(storedKey), storedKey)
	user, err := finish(proved)
	if err != nil {
		return a, "", loginFailure(err)
	}
	a, err = st.host.account(user, saslName.Replace(actAs))
	return a, "v=" + encode(sign(serverKey)), err
}

// proves reports whether a client's proof hides the key whose hash is stored.
func proves(hash crypto.Hash, proof string, signature, storedKey []byte) bool {
	clientKey, err := base64.StdEncoding.DecodeString(proof)
	if err != nil || len(clientKey) != len(signature) {
		return false
	}
	subtle.XORBytes(clientKey, clientKey, signature)
	digest := hash.New()
	digest.Write(clientKey)
	return hmac.Equal(digest.Sum(nil), storedKey)
}
