set(VCPKG_BUILD_TYPE release) # header-only

# As an overlay, the port installs the commit that is checked out in the clone that holds it.
# To copy it to a registry, give vcpkg_from_git a fixed URL and REF in place of these.
get_filename_component(clone "${CURRENT_PORT_DIR}/../../.." ABSOLUTE)
vcpkg_execute_in_download_mode(
    COMMAND "${GIT}" --git-dir "${clone}/.git" rev-parse HEAD
    OUTPUT_VARIABLE commit
    OUTPUT_STRIP_TRAILING_WHITESPACE
    RESULT_VARIABLE failed
)
if(failed)
    message(FATAL_ERROR "This port must stay in a git clone of onnxq, and ${clone} is not one")
endif()
vcpkg_from_git(OUT_SOURCE_PATH SOURCE_PATH URL "file://${clone}" REF "${commit}")

file(INSTALL "${SOURCE_PATH}/include" DESTINATION "${CURRENT_PACKAGES_DIR}")

include(CMakePackageConfigHelpers)
set(share "${CURRENT_PACKAGES_DIR}/share/${PORT}")
set(includedir include)
configure_package_config_file("${SOURCE_PATH}/packaging/onnxqConfig.cmake.in" "${share}/onnxqConfig.cmake"
    INSTALL_PREFIX "${CURRENT_PACKAGES_DIR}"
    INSTALL_DESTINATION "${share}"
)
write_basic_package_version_file("${share}/onnxqConfigVersion.cmake"
    VERSION "${VERSION}"
    COMPATIBILITY SameMinorVersion
    ARCH_INDEPENDENT
)

file(INSTALL "${CURRENT_PORT_DIR}/usage" DESTINATION "${share}")
vcpkg_install_copyright(FILE_LIST "${SOURCE_PATH}/LICENSE")
