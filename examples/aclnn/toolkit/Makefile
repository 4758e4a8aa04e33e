# Knows only where the toolkit is, as a build file written for a device does.
#   gradkit sdk ~/ascend && . ~/ascend/set_env.sh
#   make && ./linked && ./loaded

CPPFLAGS += -I"$(ASCEND_HOME_PATH)/include"
LDFLAGS += -L"$(ASCEND_HOME_PATH)/lib64"

all: linked loaded

linked: LDLIBS = -lascendcl -lnnopbase -lopapi
loaded: LDLIBS = -ldl
