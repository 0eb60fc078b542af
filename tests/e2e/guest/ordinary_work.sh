#!/bin/bash
# Starts services and long jobs with `start`. `finish` lets the jobs end, and checks everything.
set -euo pipefail
cd ~

# Fails for as long as the thing is not there.
await() {
    until "$@" >/dev/null 2>&1; do sleep 0.5; done
}

job() {
    # shellcheck disable=SC2016 # the inner shell expands them
    setsid bash -c '"${@:2}"; echo $? >"$1.status"' job "$@" >"$1.log" 2>&1 </dev/null &
}

# The same answers are in the parent and in each child, so they are served from inside the guest.
publish() {
    mkdir -p www/wheels work/hello work/package/DEBIAN
    head -c 300k /dev/urandom | tee www/blob work/hello/blob >work/package/blob
    git -C work/hello init -q
    git -C work/hello add blob
    git -C work/hello -c user.name=test -c user.email=test@localhost commit -qm blob
    git clone -q --bare work/hello www/hello.git
    git -C www/hello.git update-server-info

    printf '%s\n' 'Package: hello' 'Version: 1' 'Architecture: all' 'Maintainer: test' \
        'Description: test' >work/package/DEBIAN/control
    dpkg-deb -b -Znone work/package www/hello.deb >/dev/null
    {
        cat work/package/DEBIAN/control
        printf '%s\n' 'Filename: hello.deb' "Size: $(stat -c %s www/hello.deb)" \
            "SHA256: $(sha256sum www/hello.deb | cut -d ' ' -f 1)"
    } >www/Packages

    mkdir work/hello-1.dist-info
    printf '%s\n' 'Metadata-Version: 2.1' 'Name: hello' 'Version: 1' >work/hello-1.dist-info/METADATA
    printf '%s\n' 'Wheel-Version: 1.0' 'Root-Is-Purelib: true' >work/hello-1.dist-info/WHEEL
    touch work/hello-1.dist-info/RECORD
    cp www/blob work/blob
    (cd work && python3 -m zipfile -c ../www/hello-1-py3-none-any.whl hello-1.dist-info blob)
}

start() {
    publish
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \
        -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:false \
        -keyout key.pem -out cert.pem 2>/dev/null
    sudo tee /etc/nginx/sites-enabled/default >/dev/null <<END
server {
    listen 443 ssl;
    ssl_certificate $PWD/cert.pem;
    ssl_certificate_key $PWD/key.pem;
    root $PWD/www;
    location ~ (blob|deb|whl|objects/[0-9a-f][0-9a-f]/.*)\$ { proxy_pass http://127.0.0.1:8000; proxy_buffering off; proxy_read_timeout 1h; }
}
END
    chmod o+x ~
    job server python3 half_server.py www
    for service in postgresql redis-server nginx ssh; do sudo service "$service" start; done
    await curl -s localhost:8000/Packages
    await redis-cli set kept before

    ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519
    cp ~/.ssh/id_ed25519.pub ~/.ssh/authorized_keys
    ssh -f -M -N -S ssh.socket -o StrictHostKeyChecking=no localhost >/dev/null 2>&1

    echo 'deb [trusted=yes] https://localhost/ ./' >hello.list
    apt=(sudo apt-get -o "Dir::Etc::sourcelist=$PWD/hello.list" -o Dir::Etc::sourceparts=-
        -o "Acquire::https::CaInfo=$PWD/cert.pem" -o Acquire::https::Timeout=3600)
    "${apt[@]}" update
    job apt "${apt[@]}" install -y hello
    job curl curl -sS --cacert cert.pem -o fetched https://localhost/blob
    job git git -c http.sslCAInfo=cert.pem clone https://localhost/hello.git
    job uv env SSL_CERT_FILE=cert.pem UV_HTTP_TIMEOUT=3600 wheels/bin/uv pip install \
        --target installed https://localhost/hello-1-py3-none-any.whl
    for name in blob hello.deb hello-1-py3-none-any.whl hello.git; do await test -e "$name.half"; done
}

finish() {
    touch go
    for name in apt curl git uv; do
        await test -s "$name.status"
        [ "$(cat "$name.status")" = 0 ] || { cat "$name.log" >&2 && exit 1; }
    done
    for copy in /blob fetched hello/blob installed/blob; do cmp www/blob "$copy"; done
    [ "$(redis-cli get kept)" = before ]
    [ "$(ssh -S ssh.socket -o ProxyCommand=false localhost echo old)" = old ]
    [ "$(ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null localhost echo new)" = new ]
}

"$1"
