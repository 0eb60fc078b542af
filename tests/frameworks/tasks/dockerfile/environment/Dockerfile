FROM base
USER root
WORKDIR /app
ENV FACTOR=7 PATH=/opt/tools:$PATH
COPY factor .
RUN mkdir /opt/tools && ln -s /usr/bin/expr /opt/tools/calculate
